"""The steps of `finetune` and `unlearn`."""
