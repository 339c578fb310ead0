"""Tables, plots and the page, all made from a run's or a study's files."""
