"""One small API in both dialects, and parts to build others from."""


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def document(paths, **components):
    return {"openapi": "3.0.3", "info": {"title": "Shop"}, "paths": paths, "components": components}


def body(schema, media_type="application/json", **more):
    return {"required": True, "content": {media_type: {"schema": schema, **more}}}


def posting(schema, **schemas):
    return document(
        {"/things": {"post": {"operationId": "add", "requestBody": body(schema)}}}, schemas=schemas
    )


def _order(itself):
    properties = {
        "id": {"type": "integer", "readOnly": True, "description": "Its number."},
        "item": {"type": "string", "maxLength": 20, "pattern": "^.", "description": "What is bought."},
        "count": {"type": "integer", "minimum": 1, "default": 1, "description": "How many."},
        "size": {
            "oneOf": [{"enum": ["S", "L"]}, {"type": "number"}],
            "description": "A letter or centimetres.",
        },
        "parts": {"type": "array", "items": {"allOf": [itself]}, "description": "Orders inside this one."},
    }
    return {"type": "object", "required": ["id", "item"], "properties": properties}


_ID = {"name": "id", "in": "path", "required": True, "description": "The number of the order."}
_KEY = {"key": {"type": "apiKey", "in": "query", "name": "api_key"}}
_SCAN = {
    "properties": {"scan-1": {"type": "string", "format": "binary"}, "note": {"description": "A remark."}}
}

OPENAPI = document(
    {
        "/orders": {
            "post": {
                "operationId": "addOrder",
                "summary": "Place an order",
                "requestBody": body(ref("Order")),
            }
        },
        "/orders/{id}": {
            "parameters": [{"$ref": "#/components/parameters/id"}],
            "get": {
                "operationId": "getOrder",
                "summary": "查询订单",
                "tags": ["orders"],
                "responses": {"200": body(ref("Order")) | {"headers": {"X-Trace": {}}}},
            },
            "put": {
                "operationId": "uploadScan",
                "summary": "Attach a scanned invoice",
                "requestBody": body(
                    _SCAN, "multipart/form-data", encoding={"note": {"contentType": "text/plain"}}
                ),
            },
            "delete": {"summary": "Cancel an order", "security": [{"key": []}]},
        },
    },
    schemas={"Order": _order(ref("Order"))},
    parameters={"id": _ID | {"schema": {"type": "integer"}, "style": "simple", "explode": False}},
    securitySchemes=_KEY,
)

_ORDER = {"$ref": "#/definitions/Order"}
_LIST = {"in": "query", "type": "array", "items": {"type": "string"}}
SWAGGER = {
    "swagger": 2.0,
    "produces": ["application/json"],
    "paths": {
        "/orders": {
            "post": {
                "operationId": "addOrder",
                "parameters": [{"in": "body", "name": "order", "schema": _ORDER}],
            },
            "get": {
                "operationId": "listOrders",
                "parameters": [_LIST | {"name": "usual"}]
                + [_LIST | {"name": it, "collectionFormat": it} for it in ("multi", "ssv", "tsv", "pipes")],
            },
        },
        "/orders/{id}": {
            "parameters": [_ID | {"type": "integer"}],
            "get": {
                "operationId": "getOrder",
                "summary": "查询订单",
                "responses": {"200": {"schema": _ORDER}},
            },
            "post": {
                "operationId": "addNote",
                "parameters": [{"in": "formData", "name": "note", "type": "string"}],
            },
            "put": {
                "operationId": "uploadScan",
                "parameters": [
                    {"in": "formData", "name": "scan-1", "type": "file", "required": True},
                    {"in": "formData", "name": "note", "type": "string"},
                ],
            },
            "delete": {"security": [{"key": []}]},
        },
    },
    "definitions": {"Order": _order(_ORDER)},
    "securityDefinitions": _KEY,
}
