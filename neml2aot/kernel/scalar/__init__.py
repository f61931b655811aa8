"""Scalar programs: point graphs unrolled, differentiated and solved symbolically."""
