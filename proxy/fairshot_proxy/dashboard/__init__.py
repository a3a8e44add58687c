"""`/dashboard`: one page, drawn on the server from the figures that the gauges show."""
