"""The public functions, and the whole job that `tl` and the command line share."""
