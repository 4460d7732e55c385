"""What an audit says beside its verdict: each fact, the plots, the gaps and the error rates. None of it decides."""
