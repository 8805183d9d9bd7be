# From the project's root: docker build -f docker/Dockerfile --target analysis|capture .
ARG PYTHON=3.12

FROM python:${PYTHON}-slim AS source
WORKDIR /source
COPY . .

FROM source AS analysis-packages
RUN sh docker/install.sh /opt/penult ".[cluster]"

FROM source AS capture-packages
# What your model's code imports, such as "timm transformers".
ARG PACKAGES=""
RUN sh docker/install.sh /opt/penult ".[torch,cluster]" $PACKAGES

FROM python:${PYTHON}-slim AS base
# All that is written goes to /cache or /tmp, under any --user. Torch asks for the user's name.
RUN useradd --uid 10001 --home-dir /cache --no-create-home penult && install -d -m 1777 /cache /work
ENV PATH=/opt/penult/bin:$PATH HOME=/cache USER=penult PENULT_CACHE_DIR=/cache/results NUMBA_CACHE_DIR=/cache/numba
USER 10001
WORKDIR /work
ENTRYPOINT ["penult"]
CMD ["--help"]

FROM base AS capture
COPY --from=capture-packages /opt/penult /opt/penult

# Last, so that it is the default.
FROM base AS analysis
COPY --from=analysis-packages /opt/penult /opt/penult
