"""Reading each layout and format of labelled images."""
