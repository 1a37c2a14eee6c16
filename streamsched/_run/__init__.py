"""Running: issue, completion, staging and memory pools. Joins `_plan` to a back end."""
