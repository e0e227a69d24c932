from ._redraw import redraw as redraw
