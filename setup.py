"""The layout of the packages. All else is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    packages=[
        *find_packages(include=["scalable_agent_v2*", "dynamic_batching"]),
        "scalable_agent_v2.flags",  # A top-level `flags` would break PyPI's py-flags.
    ],
    package_dir={"scalable_agent_v2.flags": "flags"},
    package_data={"": ["*.cc", "*.h", "*.html", "presets/*", "league_rows/*"]},
    options={"build": {"build_base": ".build"}},  # Some disks cannot tell build/ from BUILD.
)
