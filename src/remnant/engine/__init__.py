"""Requests in, token scores and replies out. Nothing above this package sees a tensor, except training."""
