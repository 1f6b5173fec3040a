# From the repository's root: docker build -f docker/Dockerfile -t adv-policies .
FROM python:3.14-slim

# PyPI's torch for Linux brings gigabytes of CUDA, which nothing here uses.
COPY constraints.txt /source/
RUN pip install --no-cache-dir -c /source/constraints.txt --index-url https://download.pytorch.org/whl/cpu torch

COPY setup.cfg pyproject.toml README.md LICENSE /source/
COPY adv_policies /source/adv_policies
COPY envs /source/envs
COPY victims /source/victims
RUN pip install --no-cache-dir -c /source/constraints.txt /source

# Runs and downloads both land in the folder mounted here, whichever user the container runs as.
WORKDIR /data
ENV XDG_CACHE_HOME=/data/.cache MPLCONFIGDIR=/tmp/matplotlib USER=adv-policies
ENTRYPOINT ["adv-policies"]
CMD ["--help"]
