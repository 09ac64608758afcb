"""The plain values that the other packages pass around. Nothing here imports torch."""
