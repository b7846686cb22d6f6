# docker build --target cpu -t scalable-agent .     (or --target gpu, or --target dmlab)
# docker run -v "$PWD/runs:/home/agent/runs" scalable-agent --level_name=sequential
FROM python:3.11-slim-bookworm AS base
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libqt5gui5 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 agent
COPY . /opt/scalable_agent_v2
RUN pip install --no-cache-dir -c /opt/scalable_agent_v2/constraints.txt "/opt/scalable_agent_v2[all]"
USER 1000
WORKDIR /home/agent
RUN python -m scalable_agent_v2.machine.ops
ENTRYPOINT ["scalable-agent"]
CMD ["--help"]

# Run it with --gpus all. The host needs NVIDIA's driver and container toolkit.
FROM base AS gpu
USER 0
RUN pip install --no-cache-dir -c /opt/scalable_agent_v2/constraints.txt "/opt/scalable_agent_v2[gpu]"
USER 1000

# DeepMind Lab has no binary package. Build its wheel for Python 3.11 and the NumPy in
# constraints.txt (see docs/suites.md), and put it beside this file.
FROM base AS dmlab
USER 0
# hadolint ignore=DL3008,DL3013
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgl1 libosmesa6 libsdl2-2.0-0 zip \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir dm-env 'setuptools<81' /opt/scalable_agent_v2/deepmind_lab-*.whl
USER 1000

FROM base AS cpu
