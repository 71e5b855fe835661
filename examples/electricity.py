"""Electricity demand from temperature: two losses, a line and a network, and a forecast.

Without a file, the data are simulated.
"""

import numpy as np

import minrisk as mr
import simulated
from common import panels, run


def draw(days):
    X, y = days.select("Temperature"), days["Demand"]
    figure, (curves, forecast) = panels(2)

    grid = X.sort("Temperature")
    curves.scatter(X, y, s=8, color="silver")
    for name, hypothesis, colour in (
        ("line", "linear", "C0"),
        ("network", mr.MLP(16, "silu"), "C1"),
    ):
        for loss, style in (("squared", "-"), ("absolute", "--")):
            model = mr.Regressor(hypothesis, loss, None, max_iter=300, random_state=0).fit(X, y)
            label, errors = f"{name}, {loss} loss", y.to_numpy() - model.predict(X)
            print(f"{label}: RMSE {np.mean(errors**2) ** 0.5:.1f}, MAE {np.abs(errors).mean():.1f}")
            curves.plot(grid, model.predict(grid), style, color=colour, label=label)
    curves.set(xlabel="Temperature", ylabel="Demand")
    curves.set_title(
        "A network bends where a line cannot.\nSquared loss fits the mean, absolute the median"
    )
    curves.legend(frameon=False)

    curved = mr.Regressor(encoder=mr.TableEncoder(splines="Temperature"))
    result = mr.evaluate(curved, days.drop("Demand"), y, time="Date", holdout=60)
    print(result)
    mr.plots.forecast(result, forecast).set_title(
        "The last 60 days, from temperature and calendar", pad=26
    )
    return figure


if __name__ == "__main__":
    table = "a table with Date, Demand, WorkDay and Temperature"
    run(draw, table=table, simulate=simulated.electricity)
