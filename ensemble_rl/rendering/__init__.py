"""Video recording and the interactive MuJoCo viewer."""
