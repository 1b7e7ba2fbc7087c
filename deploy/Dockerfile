# From the top of the repository: docker build -f deploy/Dockerfile -t cragway .
FROM python:3.11-slim AS build
RUN python -m venv /opt/cragway
COPY . /src
RUN /opt/cragway/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --home-dir /data --no-create-home cragway \
    && install -d -o cragway -g cragway -m 700 /data
COPY --from=build /opt/cragway /opt/cragway
# All that is written goes under /data, so the root file system can be read-only.
ENV PATH=/opt/cragway/bin:$PATH \
    HOME=/data \
    CRAGWAY_HOME=/data/home \
    CRAGWAY_CACHE=/data/compiled \
    HF_HOME=/data/downloads
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# The first start downloads and compiles the models.
HEALTHCHECK --interval=10s --start-period=10m \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["cragway"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
