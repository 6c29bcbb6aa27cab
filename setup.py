"""Install `envs/` and `multiagent/` inside `hrl`, so that they never shadow a user's folders.

All other metadata is in pyproject.toml.
"""

from setuptools import find_packages, setup

MAPPED = {"hrl.envs": "envs", "hrl.multiagent": "multiagent"}

packages = set(find_packages(include=["hrl", "hrl.*"]))
for package, folder in MAPPED.items():
    packages |= {package, *(f"{package}.{name}" for name in find_packages(folder))}

setup(packages=sorted(packages), package_dir={"hrl": "hrl", **MAPPED})
