"""What happens around the training steps: saving progress, labelling, calibrating and drawing."""
