from ._folder import redraw as redraw
