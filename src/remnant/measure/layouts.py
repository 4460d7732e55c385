from remnant.data.layouts import joined, with_options

__all__ = ["joined", "with_options"]
