"""What stands behind tensorcas.lightning, tensorcas.transformers and tensorcas.accelerate.

All three libraries find their checkpoints by looking at the file system. So each checkpoint in a
store leaves a stub there. Only the modules whose names start with `hf_` import transformers.
"""
