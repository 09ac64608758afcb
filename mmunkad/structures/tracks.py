"""Where `detect` leaves the unknown tracks of videos, and `review` finds them."""

FORMAT = 1
UNKNOWN_TRACKS, TRACKS = "unknown_tracks", "tracks.json"  # the folder in --out, and the file in that
