"""What is kept on disk because it takes time to compute."""
