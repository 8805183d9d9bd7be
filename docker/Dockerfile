# From the project's root: docker build -f docker/Dockerfile --target analysis|capture .
ARG PYTHON=3.12

FROM python:${PYTHON}-slim AS base
# All that is written goes to /cache or /tmp, under any --user. Torch asks for the user's name.
RUN useradd --uid 10001 --home-dir /cache --no-create-home penult && install -d -m 1777 /cache /work
ENV PATH=/opt/penult/bin:$PATH HOME=/cache USER=penult PENULT_CACHE_DIR=/cache/results NUMBA_CACHE_DIR=/cache/numba
COPY . /source
WORKDIR /work
ENTRYPOINT ["penult"]
CMD ["--help"]

FROM base AS capture
# What your model's code imports, such as "timm transformers".
ARG PACKAGES=""
RUN sh /source/docker/install.sh ".[torch,cluster]" $PACKAGES
USER 10001

# Last, so that it is the default.
FROM base AS analysis
RUN sh /source/docker/install.sh ".[cluster]"
USER 10001
