components:
  schemas:
    ChatRequest:
      additionalProperties: false
      properties:
        callSettings:
          anyOf:
          - {$ref: '#/components/schemas/_Empty'}
          - {type: 'null'}
        config:
          anyOf:
          - {$ref: '#/components/schemas/_Empty'}
          - {type: 'null'}
        context:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        id: {type: string}
        messageId:
          anyOf:
          - {type: string}
          - {type: 'null'}
        messages:
          items: {$ref: '#/components/schemas/_UiMessage'}
          type: array
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        system:
          anyOf:
          - {type: string}
          - {type: 'null'}
        tools:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        trigger:
          default: submit-message
          enum: [submit-message, regenerate-message]
          type: string
      required: [id, messages]
      type: object
    HTTPValidationError:
      properties:
        detail:
          items: {$ref: '#/components/schemas/ValidationError'}
          type: array
      type: object
    NewCompletion:
      additionalProperties: true
      properties:
        frequency_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        logit_bias:
          anyOf:
          - additionalProperties: {type: number}
            maxProperties: 1024
            type: object
          - {type: 'null'}
        max_completion_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        max_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        max_tool_calls:
          anyOf:
          - {minimum: 0.0, type: integer}
          - {type: 'null'}
        messages:
          items: {$ref: '#/components/schemas/_ChatMessage'}
          type: array
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        model: {type: string}
        parallel_tool_calls:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        presence_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        seed:
          anyOf:
          - {exclusiveMaximum: 9.223372036854776e+18, minimum: -9.223372036854776e+18, type: integer}
          - {type: 'null'}
        stop:
          anyOf:
          - {maxLength: 1024, type: string}
          - items: {maxLength: 1024, type: string}
            maxItems: 16
            type: array
          - {type: 'null'}
        stream:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        stream_options:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        temperature:
          anyOf:
          - {maximum: 2.0, minimum: 0.0, type: number}
          - {type: 'null'}
        tool_choice:
          anyOf:
          - {type: string}
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        tools:
          anyOf:
          - items: {additionalProperties: true, type: object}
            type: array
          - {type: 'null'}
        top_k:
          anyOf:
          - {exclusiveMaximum: 2147483648.0, minimum: -1.0, type: integer}
          - {type: 'null'}
        top_p:
          anyOf:
          - {maximum: 1.0, minimum: 0.0, type: number}
          - {type: 'null'}
        user:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [model, messages]
      type: object
    NewResponse:
      additionalProperties: true
      properties:
        background:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        conversation:
          anyOf:
          - {type: string}
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
        frequency_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        include:
          anyOf:
          - items: {type: string}
            type: array
          - {type: 'null'}
        input:
          anyOf:
          - {type: string}
          - items: {additionalProperties: true, type: object}
            type: array
        instructions:
          anyOf:
          - {type: string}
          - {type: 'null'}
        logit_bias:
          anyOf:
          - additionalProperties: {type: number}
            maxProperties: 1024
            type: object
          - {type: 'null'}
        max_output_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        max_tool_calls:
          anyOf:
          - {minimum: 0.0, type: integer}
          - {type: 'null'}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        model: {type: string}
        parallel_tool_calls:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        presence_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        previous_response_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        seed:
          anyOf:
          - {exclusiveMaximum: 9.223372036854776e+18, minimum: -9.223372036854776e+18, type: integer}
          - {type: 'null'}
        stop:
          anyOf:
          - {maxLength: 1024, type: string}
          - items: {maxLength: 1024, type: string}
            maxItems: 16
            type: array
          - {type: 'null'}
        stream:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        stream_options:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        temperature:
          anyOf:
          - {maximum: 2.0, minimum: 0.0, type: number}
          - {type: 'null'}
        tool_choice:
          anyOf:
          - {type: string}
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        tools:
          anyOf:
          - items: {additionalProperties: true, type: object}
            type: array
          - {type: 'null'}
        top_k:
          anyOf:
          - {exclusiveMaximum: 2147483648.0, minimum: -1.0, type: integer}
          - {type: 'null'}
        top_p:
          anyOf:
          - {maximum: 1.0, minimum: 0.0, type: number}
          - {type: 'null'}
        user:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [model, input]
      type: object
    NewTextCompletion:
      additionalProperties: true
      properties:
        frequency_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        logit_bias:
          anyOf:
          - additionalProperties: {type: number}
            maxProperties: 1024
            type: object
          - {type: 'null'}
        max_completion_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        max_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        max_tool_calls:
          anyOf:
          - {minimum: 0.0, type: integer}
          - {type: 'null'}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        model: {type: string}
        parallel_tool_calls:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        presence_penalty:
          anyOf:
          - {maximum: 2.0, minimum: -2.0, type: number}
          - {type: 'null'}
        prompt:
          anyOf:
          - {type: string}
          - items: {type: string}
            maxItems: 1
            minItems: 1
            type: array
        seed:
          anyOf:
          - {exclusiveMaximum: 9.223372036854776e+18, minimum: -9.223372036854776e+18, type: integer}
          - {type: 'null'}
        stop:
          anyOf:
          - {maxLength: 1024, type: string}
          - items: {maxLength: 1024, type: string}
            maxItems: 16
            type: array
          - {type: 'null'}
        stream:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        stream_options:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        temperature:
          anyOf:
          - {maximum: 2.0, minimum: 0.0, type: number}
          - {type: 'null'}
        tool_choice:
          anyOf:
          - {type: string}
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        tools:
          anyOf:
          - items: {additionalProperties: true, type: object}
            type: array
          - {type: 'null'}
        top_k:
          anyOf:
          - {exclusiveMaximum: 2147483648.0, minimum: -1.0, type: integer}
          - {type: 'null'}
        top_p:
          anyOf:
          - {maximum: 1.0, minimum: 0.0, type: number}
          - {type: 'null'}
        user:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [model, prompt]
      type: object
    RunInput:
      additionalProperties: true
      properties:
        context:
          anyOf:
          - items: {$ref: '#/components/schemas/_Context'}
            type: array
          - {type: 'null'}
        forwardedProps: {}
        messages:
          items: {$ref: '#/components/schemas/_Message'}
          type: array
        parentRunId:
          anyOf:
          - {type: string}
          - {type: 'null'}
        resume:
          anyOf:
          - items: {$ref: '#/components/schemas/_Resume'}
            type: array
          - {type: 'null'}
        runId: {type: string}
        state: {}
        threadId: {type: string}
        tools:
          anyOf:
          - items: {$ref: '#/components/schemas/_Named'}
            type: array
          - {type: 'null'}
      required: [threadId, runId, messages]
      type: object
    ValidationError:
      properties:
        ctx: {type: object}
        input: {}
        loc:
          items:
            anyOf:
            - {type: string}
            - {type: integer}
          type: array
        msg: {type: string}
        type: {type: string}
      required: [loc, msg, type]
      type: object
    _ChatMessage:
      properties:
        content: {}
        name:
          anyOf:
          - {type: string}
          - {type: 'null'}
        refusal:
          anyOf:
          - {type: string}
          - {type: 'null'}
        role:
          enum: [system, developer, user, assistant, tool]
          type: string
        tool_call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        tool_calls:
          anyOf:
          - items: {$ref: '#/components/schemas/_ToolCall'}
            type: array
          - {type: 'null'}
      required: [role]
      type: object
    _Context:
      additionalProperties: true
      properties:
        description: {maxLength: 255, type: string}
        value: {maxLength: 255, type: string}
      required: [description, value]
      type: object
    _Empty:
      additionalProperties: false
      properties: {}
      type: object
    _Function:
      properties:
        arguments: {type: string}
        name: {type: string}
      required: [name, arguments]
      type: object
    _Identified:
      additionalProperties: true
      properties:
        id: {type: string}
      required: [id]
      type: object
    _Message:
      additionalProperties: true
      properties:
        content: {}
        error:
          anyOf:
          - {type: string}
          - {type: 'null'}
        id: {type: string}
        role:
          enum: [developer, system, assistant, user, tool, activity, reasoning]
          type: string
        toolCallId:
          anyOf:
          - {type: string}
          - {type: 'null'}
        toolCalls:
          anyOf:
          - items: {$ref: '#/components/schemas/_Identified'}
            type: array
          - {type: 'null'}
      required: [id, role]
      type: object
    _Named:
      additionalProperties: true
      properties:
        name: {type: string}
      required: [name]
      type: object
    _Resume:
      additionalProperties: true
      properties:
        interruptId: {type: string}
        payload: {}
        status:
          enum: [resolved, cancelled]
          type: string
      required: [interruptId, status]
      type: object
    _ToolCall:
      properties:
        function: {$ref: '#/components/schemas/_Function'}
      required: [function]
      type: object
    _UiMessage:
      properties:
        id: {type: string}
        parts:
          items: {additionalProperties: true, type: object}
          type: array
        role:
          enum: [system, user, assistant]
          type: string
      required: [id, role, parts]
      type: object
openapi: 3.1.0
paths:
  /v1/agents/{agent}/ag-ui:
    post:
      operationId: run
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/RunInput'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/agents/{agent}/ai-sdk:
    post:
      operationId: chat
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: header
        name: rayagent-ai-sdk-version
        required: false
        schema: {default: 7, minimum: 6, type: integer}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ChatRequest'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/agents/{agent}/ai-sdk/{session}/stream:
    get:
      operationId: reconnect
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: header
        name: rayagent-ai-sdk-version
        required: false
        schema: {default: 7, minimum: 6, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/chat/completions:
    post:
      operationId: complete
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewCompletion'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/completions:
    post:
      operationId: complete_text
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewTextCompletion'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/models:
    get:
      operationId: list_models
      responses:
        '200':
          content:
            application/json:
              schema: {additionalProperties: true, type: object}
  /v1/models/{agent}:
    get:
      operationId: get_model
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {additionalProperties: true, type: object}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/responses:
    post:
      operationId: create
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewResponse'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/responses/{response_id}:
    get:
      operationId: retrieve
      parameters:
      - in: path
        name: response_id
        required: true
        schema: {type: string}
      - in: query
        name: stream
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: starting_after
        required: false
        schema: {default: -1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
  /v1/responses/{response_id}/cancel:
    post:
      operationId: cancel
      parameters:
      - in: path
        name: response_id
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {}
        '422':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/HTTPValidationError'}
