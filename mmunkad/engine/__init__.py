"""What joins the four steps."""
