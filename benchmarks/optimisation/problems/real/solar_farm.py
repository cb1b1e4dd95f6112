"""The cheapest electricity from a fixed-tilt solar farm, by pvlib on the weather year that ships with it."""

from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.optimisation.problem import Problem, refined

SLANT_METRES, ALBEDO = 4.0, 0.25


@cache
def _daylight(detailed: bool) -> dict[str, np.ndarray]:
    """Each daylight hour of the year, or of each month's average day, and how many hours it stands for."""
    import pandas as pd
    import pvlib

    weather, site = pvlib.iotools.read_tmy3(Path(pvlib.__file__).parent / "data" / "723170TYA.CSV", coerce_year=2021)
    times = weather.index - pd.Timedelta(minutes=30)
    sun = pvlib.solarposition.get_solarposition(times, site["latitude"], site["longitude"])
    year = weather[["ghi", "dni", "dhi", "temp_air", "wind_speed"]].set_axis(times).join(sun[["zenith", "azimuth"]])
    year = year.assign(hours=1.0, price=np.where(times.hour >= 14, 1.5, 1.0))
    if not detailed:
        year = year.groupby([times.month, times.hour]).mean().assign(hours=365 / 12)
    return {name: column.to_numpy() for name, column in year[year.zenith < 88].items()}


def cost_of_energy(x: np.ndarray, detailed: bool) -> float:
    """Dollars per megawatt-hour, with afternoon hours worth half as much again.

    `x` is the tilt, the azimuth, the ground cover, the ratio of panels to inverters and the clearance in metres. The
    cheap level has average days, which clip less, and shades the direct beam alone, with a flat gain for the rear face.
    """
    import pvlib
    from pvlib.bifacial import infinite_sheds

    tilt, azimuth, cover, oversize, clearance = x
    year, pitch = _daylight(detailed), SLANT_METRES / cover
    angles = tilt, azimuth, year["zenith"], year["azimuth"]
    sky = {name: year[name] for name in ("ghi", "dhi", "dni")}
    if detailed:
        height = clearance + SLANT_METRES / 2 * np.sin(np.radians(tilt))
        glass = pvlib.iam.ashrae(pvlib.irradiance.aoi(*angles))
        light = infinite_sheds.get_irradiance(*angles, cover, height, pitch, **sky, albedo=ALBEDO, iam_front=glass)
        irradiance = light["poa_global"]
    else:
        light = pvlib.irradiance.get_total_irradiance(*angles, **sky, albedo=ALBEDO)
        shaded = pvlib.shading.shaded_fraction1d(
            *angles[2:], azimuth - 90, tilt, collector_width=SLANT_METRES, pitch=pitch
        )
        irradiance = 1.05 * (light["poa_global"] - shaded * light["poa_direct"])
    cells = pvlib.temperature.faiman(irradiance, year["temp_air"], year["wind_speed"])
    direct = 0.9 * pvlib.pvsystem.pvwatts_dc(irradiance, cells, oversize, -0.0037)
    watt_hours = (year["hours"] * year["price"]) @ pvlib.inverter.pvwatts(direct, 1 / 0.96)
    racks = 0.12 + 0.02 * clearance + 0.04 * np.sin(np.radians(tilt)) * (1 + clearance / 2)
    dollars = 0.3 + oversize * (0.45 + racks + 0.04 / cover)
    return 1e6 * 0.09 * dollars / watt_hours


BOUNDS = [(5, 40), (150, 240), (0.25, 0.75), (1.0, 1.9), (0.5, 2.0)]
PROBLEM = Problem("solar_farm", refined(cost_of_energy, False, True), BOUNDS, [0.01, 1], 25, samples=2**10)
