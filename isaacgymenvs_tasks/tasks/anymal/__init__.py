"""ANYmal follows a velocity command on flat ground."""
