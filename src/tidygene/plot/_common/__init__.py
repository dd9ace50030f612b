"""What several charts share. It is private so that ``tg.plot.`` completes to charts alone."""
