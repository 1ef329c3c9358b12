"""The style of all figures, and the figure of a run. They are pyplot's, so `plt.show()` shows them."""
