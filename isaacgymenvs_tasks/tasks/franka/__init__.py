"""A Franka Panda under operational-space control brings a cube to another, or to a goal."""
