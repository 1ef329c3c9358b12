"""The interactive companion: pages that Tornado serves, with figures that Bokeh draws in the browser."""
