"""Which starts does the plateau trap under the plain gradient?"""

import matplotlib.pyplot as plt
import numpy as np

import flowlab as fl

model = fl.Perceptron("pos")
u, z = np.linspace(-1, 1, 24), np.linspace(0.6, 1.4, 24)
starts = model.near_overlap(u=u[:, None], z=z)

# The loss cannot rise, so a run that falls below the plateau has left for good.
left = fl.loss_below(0.99, of="plateau")
fl.sweep(model, "plain", starts, t_end=1e12, rtol=1e-7, events=left).save("basin.h5")

# From here on only the file is needed.
sweep = fl.load("basin.h5")
trapped = (sweep.reason == "reached").reshape(sweep.shape)
print(f"{trapped.sum()} of {trapped.size} starts are trapped")

figure, axes = plt.subplots(layout="constrained")
axes.pcolormesh(z, u, trapped, cmap="Blues", vmax=2)
axes.plot(1 + abs(u / model.plateau().r), u, "k--", label="predicted edge, $z_0 = 1 + |u_0/r|$")
axes.set(xlabel="asymmetry $z_0$", ylabel="distance $u_0$", title="Trapped starts, in blue")
axes.legend()
figure.savefig("basin.png")
