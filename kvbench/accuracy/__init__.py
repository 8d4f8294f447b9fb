"""`kvbench accuracy`: what each cache format does to a real model."""
