# The image that every step runs in. `tfx pipeline create --build-image` builds and pushes it.
# `--target serving` gives a small one for `pipefit serve` and `pipefit stream` instead.
# BASE needs glibc 2.39 or later, and Python 3.13 with venv: TFX has no wheels for a newer one.
ARG BASE=docker.io/library/python:3.13-slim-trixie

FROM ${BASE} AS base
ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH
# The same opt-outs as pipefit.TELEMETRY_OPT_OUTS, for the build and for commands that do not import pipefit first.
ENV GCSFS_NO_TELEMETRY=1 HF_HUB_DISABLE_TELEMETRY=1 ORT_DISABLE_TELEMETRY=1 PIP_DISABLE_PIP_VERSION_CHECK=1
# A container cannot write beside the code, so all bytecode is made during the build.
RUN python3 -m venv /opt/venv \
    && python -m compileall -q -x '/(site-packages|tests?)/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')"


# Sorts the project's files by how often they change. Whatever your umask, any user can read them.
FROM base AS project
COPY . /app
WORKDIR /app
# A project keeps pipefit as a wheel. Without one, this is pipefit's own repository.
RUN mkdir -p /wheel weights \
    && if [ -d src/pipefit ]; then pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . && rm -r src/pipefit; \
       else mv vendor/pipefit-*.whl /wheel; fi \
    && python -m compileall -q --invalidation-mode checked-hash /app \
    && chmod -R a+rX,go-w . \
    && mv weights /weights


FROM base AS serving
COPY requirements-serve.lock /opt/
RUN pip install --no-cache-dir --no-deps --requirement /opt/requirements-serve.lock
COPY --from=project /wheel /opt/wheel
RUN pip install --no-cache-dir --no-deps /opt/wheel/*.whl
ENV PYTHONUNBUFFERED=1 HOME=/tmp USER=pipefit
USER 10001:10001
ENTRYPOINT ["pipefit"]
CMD ["serve", "/mnt/models", "--host", "0.0.0.0"]


FROM base AS pipeline
# The dependencies have a layer of their own, so a change to your code rebuilds and pushes only a few megabytes.
# GPU=1 adds NVIDIA's CUDA libraries; the driver comes from the node.
ARG GPU=
COPY requirements.lock /opt/
RUN pip install --no-cache-dir --target /tmp/uv uv==0.14.0 \
    && install="/tmp/uv/bin/uv pip install --no-cache --compile-bytecode" \
    && $install --no-deps --requirement /opt/requirements.lock \
    && if [ "$GPU" = 1 ]; then $install --constraint /opt/requirements.lock 'tensorflow[and-cuda]'; fi \
    && rm -rf /tmp/uv /opt/venv/.lock /opt/venv/lib/python3*/site-packages/tensorflow/include

# TensorFlow's own search path lacks cuSOLVER, and it uses no GPU if one library is missing.
RUN if [ "$GPU" = 1 ]; then ls -d /opt/venv/lib/python3*/site-packages/nvidia/*/lib > /etc/ld.so.conf.d/cuda.conf && ldconfig; fi
# Where GKE mounts the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

# The pretrained weights, so that pods need no internet. Keep the default equal to PRETRAINED in pipeline/configs.py.
# `none` and folders download nothing. The cache stays open, for a pod that is asked for another backbone.
ARG BACKBONE=hf://timm/mobilenetv3_large_100.ra_in1k
ENV HF_HOME=/opt/huggingface
RUN mkdir -p $HF_HOME/hub \
    && case "$BACKBONE" in hf://*) \
        python -c 'import sys, huggingface_hub as hub; hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:])' \
            "${BACKBONE#hf://}" '*.json' '*.safetensors' '*.h5' \
        && { find $HF_HOME/hub -name '*.safetensors' -o -name '*.h5' | grep . \
            || { echo "$BACKBONE has no .safetensors or .h5 file." >&2; exit 1; }; } ;; \
    kaggle://* | modelscope://*) false ;; \
    "" | [Nn][Oo][Nn][Ee] | weights | */*) ;; \
    *) false ;; \
    esac \
    || { echo "Cannot put the backbone $BACKBONE into the image. Give an hf:// name that this build can download," \
        "or save the weights in a folder under weights/ and give that." >&2; exit 1; } \
    && rm -rf $HF_HOME/xet $HF_HOME/hub/.locks && chmod -R a+rX $HF_HOME && chmod 1777 $HF_HOME $HF_HOME/hub
COPY --from=project /weights /app/weights

COPY --from=project /wheel /opt/wheel
RUN pip install --no-cache-dir --no-deps /opt/wheel/*.whl
COPY --from=project /app /app
WORKDIR /app

# Any other non-root UID works too: it needs no entry in /etc/passwd, and writes only under /tmp.
ENV PYTHONPATH=/app PYTHONUNBUFFERED=1 HOME=/tmp USER=pipefit
USER 10001:10001
CMD ["python", "local_runner.py", "--output", "/tmp/output"]
