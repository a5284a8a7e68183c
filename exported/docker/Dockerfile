# From the top of a clone:
#   docker build -f exported/docker/Dockerfile -t muntin-serve .
#   docker run -p 127.0.0.1:8000:8000 -e MUNTIN_TOKEN -v "$PWD/model.onnx:/model.onnx:ro" muntin-serve
# It starts only if MUNTIN_TOKEN is set. To serve without a token, repeat the CMD below with --allow-anonymous.
FROM python:3.14-slim
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY pipeline pipeline
COPY plugins/muntin_plugins plugins/muntin_plugins
RUN pip install --no-cache-dir ".[serve]"
USER 10001:10001
EXPOSE 8000
HEALTHCHECK CMD ["python", "-c", "from http.client import HTTPConnection as C; c = C('127.0.0.1', 8000, timeout=5); c.request('GET', '/health'); assert c.getresponse().status == 200"]
CMD ["muntin", "serve", "/model.onnx", "--host", "0.0.0.0", "--port", "8000"]
