FROM python:3.15-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

COPY requirements.txt /src/
RUN pip install --requirement /src/requirements.txt

COPY pyproject.toml README.md LICENSE /src/
COPY extender /src/extender
RUN pip install --no-deps /src && pip check && rm -r /src

# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["stowage"]
CMD ["--help"]
