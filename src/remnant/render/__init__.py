"""Views of a run. Each is drawn from the stored run alone."""
