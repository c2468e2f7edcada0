# Serves the export that is mounted at /models/model. See docs/server.md.
FROM python:3.13-slim
COPY . /runtime
RUN pip install --no-cache-dir "/runtime[serve]"
USER nobody
ENTRYPOINT ["bertkit-runtime", "serve", "--host=0.0.0.0"]
CMD ["default=/models/model"]
