from remnant import Method


class Hinge(Method):
    """Ascent on each token until its log-probability is down to -floor."""

    floor: float = 4.0

    def forget_loss(self, forget):
        return (forget.token_logprob + self.floor).clamp(min=0)
