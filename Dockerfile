# One image for `reach serve` and `reach worker`. Your reach.toml and tool modules go in /app.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY src src
RUN python -m venv /opt/reach \
    && /opt/reach/bin/pip install --no-cache-dir --constraint requirements.lock ".[all]"

FROM python:3.11-slim
COPY --from=build /opt/reach /opt/reach
RUN useradd --create-home reach && install --directory --owner reach /app /app/.reach
USER reach
WORKDIR /app
ENV PATH=/opt/reach/bin:$PATH
EXPOSE 8080
ENTRYPOINT ["reach"]
CMD ["serve", "--host", "0.0.0.0"]
