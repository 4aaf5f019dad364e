"""What the image codec and the array compressor share: a container and a coder."""
