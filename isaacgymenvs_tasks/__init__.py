"""The benchmark tasks of the SAPG, CPO and EPO papers, on MuJoCo."""
