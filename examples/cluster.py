"""Spread the pipeline of edges.py over Dask workers, each with a device of its own.

Dask hands out the work, and repeats what a dead worker leaves undone.
"""

import logging
import sys
from collections.abc import Sequence

import edges
from distributed import Client, LocalCluster

from streamsched.dask import DevicePlugin, get_scheduler

#: Images in one Dask task: enough to fill the pipeline, and few enough to share out evenly.
SHARE = 8


async def find_edges(jobs: Sequence[edges.Job]) -> list[str]:
    return await edges.find_edges(get_scheduler(), jobs)


def spread(client: Client, jobs: Sequence[edges.Job]) -> list[str]:
    """Run the jobs, whose files every worker must reach. Return the complaints."""
    client.register_plugin(DevicePlugin())
    shares = [jobs[start : start + SHARE] for start in range(0, len(jobs), SHARE)]
    futures = client.map(find_edges, shares, pure=False)
    return [complaint for complaints in client.gather(futures) for complaint in complaints]


def main() -> int:
    parser = edges.make_parser(__doc__)
    parser.add_argument("--workers", type=int, default=2, help="how many to start on this machine")
    parser.add_argument("--address", help="use the running Dask scheduler at this address instead")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        jobs = edges.plan(args.folder and args.folder.absolute(), args.out.absolute())
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {error}\n")

    if args.address:
        with Client(args.address) as client:
            client.upload_file(edges.__file__)
            return edges.report(jobs, spread(client, jobs), args.address)
    with local_cluster(args.workers) as cluster, Client(cluster) as client:
        complaints = spread(client, jobs)
        client.run(ignore_lost_heartbeats)
    return edges.report(jobs, complaints, f"{args.workers} workers")


def ignore_lost_heartbeats() -> None:
    """For a worker about to close: Dask logs a traceback if that cuts a heartbeat short."""
    logging.getLogger("distributed.worker").addFilter(
        lambda record: "during heartbeat" not in str(record.msg)
    )


def local_cluster(workers: int) -> LocalCluster:
    # With no dashboard, Dask still serves its metrics, by default on every interface.
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )


if __name__ == "__main__":
    sys.exit(main())
