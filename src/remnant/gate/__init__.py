"""Records to checks, and checks to a verdict. It needs no model, so a stored run can be judged again."""
