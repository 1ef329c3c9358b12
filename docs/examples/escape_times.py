"""How long does each flow take to leave the plateau, as the start nears the overlap?"""

import matplotlib.pyplot as plt
import numpy as np

import flowlab as fl

# The teacher's units, as (output weight, input weight).
model = fl.Perceptron([(10, 0.4), (5, 4)])
distances = np.geomspace(1e-2, 1e-8, 4)
starts = model.near_overlap(u=distances, z=0.3)
halved = fl.loss_below(0.5, of="plateau")

figure, axes = plt.subplots(layout="constrained")
times = {}
for flow in ("plain", "natural"):
    runs = [fl.integrate(model, flow, start, t_end=1e4, digits=8, events=halved) for start in starts]
    # A run that ended in another way has no time to report.
    times[flow] = np.array([run.end.t if run.end.reason == "event" else np.nan for run in runs])
    axes.loglog(distances, times[flow], "o-", label=flow)
    print(flow, times[flow].round(4))

# The plain flow leaves along the Hessian's negative eigenvalue, so each e-fold costs its reciprocal.
predicted = -1 / model.spectrum(model.near_overlap(u=0, z=0.3), of="hessian")[0]
measured = np.diff(times["plain"])[-1] / np.log(distances[-2] / distances[-1])
print(f"the plain flow's delay for each e-fold: {measured:.4f}, against {predicted:.4f}")

axes.set(xlabel="starting distance $u_0$", ylabel="time to halve the loss")
axes.legend()
figure.savefig("escape_times.png")
