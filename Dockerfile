# docker build -t c2conv .
# docker run -p 127.0.0.1:8000-8001:8000-8001 -v "$PWD/models:/models:ro" c2conv

FROM python:3.11-slim AS build
ARG EXTRAS=serve
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY c2conv c2conv
RUN python -m venv /opt/c2conv \
    && /opt/c2conv/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/c2conv /opt/c2conv
# Compiled kernels are cached in the home folder, since the installation is read-only.
RUN useradd --create-home --uid 10001 c2conv
USER 10001
ENV PATH=/opt/c2conv/bin:$PATH
EXPOSE 8000 8001
# An unhealthy container gets replaced, so one model that is not ready must not fail the check.
HEALTHCHECK --start-period=2m CMD ["python", "-c", \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/v2/health/started')"]
ENTRYPOINT ["c2conv", "serve", "--host", "0.0.0.0"]
CMD ["/models"]
