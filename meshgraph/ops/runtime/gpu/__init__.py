"""Triton kernels. They take float32, float16 and bfloat16, and sum in float32."""
