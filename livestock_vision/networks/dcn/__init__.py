"""The DCNv3 operator."""
