"""hiprtc, and the images that AMD's runtime loads."""
