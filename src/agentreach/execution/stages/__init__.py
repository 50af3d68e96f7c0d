"""The stages of the pipeline. Each may stop a call, or hand it to the next."""
