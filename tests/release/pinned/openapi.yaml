components:
  schemas:
    ActorInfo:
      properties:
        id: {type: string}
        node: {type: string}
        pid: {type: integer}
        sessions: {default: 1, type: integer}
      required: [id, node, pid]
      type: object
    AgentChanged:
      properties:
        agent: {type: string}
        at: {format: date-time, type: string}
        cursor: {type: string}
        turn_id: {type: string}
        type: {const: agent.changed, default: agent.changed, type: string}
      required: [cursor, turn_id, at, agent]
      type: object
    AgentInfo:
      properties:
        model: {type: string}
        name: {type: string}
        takes_input: {type: boolean}
        tools:
          items: {type: string}
          type: array
        version:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [name, model, version, tools, takes_input]
      type: object
    AgentPage:
      properties:
        agents:
          items: {$ref: '#/components/schemas/AgentInfo'}
          type: array
        next:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [next, agents]
      type: object
    AgentRights:
      properties:
        all_tenants: {type: boolean}
        is_operator: {type: boolean}
        may_send: {type: boolean}
        metadata: {additionalProperties: true, type: object}
      required: [all_tenants, metadata, may_send, is_operator]
      type: object
    AgentSums:
      properties:
        agent: {type: string}
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: 0
        failures:
          additionalProperties: {type: integer}
          default: {}
          type: object
        input_tokens: {default: 0, type: integer}
        median_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        output_tokens: {default: 0, type: integer}
        p95_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        turns: {default: 0, type: integer}
        waiting_approvals: {default: 0, type: integer}
      required: [agent]
      type: object
    Answer:
      properties:
        answer:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
        at: {format: date-time, type: string}
        by:
          anyOf:
          - {type: string}
          - {type: 'null'}
        call_id: {type: string}
        expired: {default: false, type: boolean}
        kind:
          enum: [approval, result, settlement, secrets]
          type: string
        reason:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [call_id, kind, at]
      type: object
    AnswerList:
      properties:
        answers:
          items: {$ref: '#/components/schemas/Answer'}
          type: array
      required: [answers]
      type: object
    BackgroundCall:
      properties:
        arguments: {additionalProperties: true, type: object}
        call_id: {type: string}
        handle:
          anyOf:
          - {type: string}
          - {type: 'null'}
        started_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        tool: {type: string}
        turn_id: {type: string}
      required: [call_id, tool, arguments, turn_id]
      type: object
    BackgroundFinished:
      properties:
        at: {format: date-time, type: string}
        call_id: {type: string}
        cursor: {type: string}
        outcome:
          enum: [ok, error, denied, cancelled, unknown, background]
          type: string
        tool: {type: string}
        turn_id: {type: string}
        type: {const: background.finished, default: background.finished, type: string}
      required: [cursor, turn_id, at, call_id, tool, outcome]
      type: object
    BatchList:
      properties:
        batches:
          items: {$ref: '#/components/schemas/BatchProgress'}
          type: array
      required: [batches]
      type: object
    BatchProgress:
      properties:
        agent: {type: string}
        cancelled: {type: integer}
        completed: {type: integer}
        failed: {type: integer}
        mean_score:
          anyOf:
          - {type: number}
          - {type: 'null'}
        name: {type: string}
        rows: {type: integer}
        samples: {type: integer}
        scored: {type: integer}
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        updated_at: {format: date-time, type: string}
      required: [samples, completed, failed, cancelled, scored, mean_score, agent, tenant, name, rows, updated_at]
      type: object
    BatchReport:
      properties:
        batch: {$ref: '#/components/schemas/BatchProgress'}
        rows:
          items: {$ref: '#/components/schemas/RowProgress'}
          type: array
        scores:
          items: {$ref: '#/components/schemas/ScoreRange'}
          type: array
      required: [batch, scores, rows]
      type: object
    BatchRow:
      properties:
        batch: {type: string}
        has_own_id: {default: false, type: boolean}
        id: {type: string}
        sample: {default: 0, type: integer}
        score:
          anyOf:
          - {type: number}
          - {type: 'null'}
        score_error:
          anyOf:
          - {$ref: '#/components/schemas/TurnError'}
          - {type: 'null'}
        scorer:
          anyOf:
          - {type: string}
          - {type: 'null'}
        seed:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        turns_left: {default: 0, type: integer}
      required: [batch, id]
      type: object
    Call:
      properties:
        arguments: {additionalProperties: true, type: object}
        call_id: {type: string}
        tool: {type: string}
      required: [call_id, tool, arguments]
      type: object
    ContextCompacted:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        messages: {type: integer}
        turn_id: {type: string}
        type: {const: context.compacted, default: context.compacted, type: string}
        usage: {$ref: '#/components/schemas/Usage'}
      required: [cursor, turn_id, at, messages, usage]
      type: object
    Decision:
      additionalProperties: false
      properties:
        approve: {type: boolean}
        by:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        reason:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
      required: [approve]
      type: object
    Diff:
      properties:
        changes:
          items: {$ref: '#/components/schemas/FileChange'}
          type: array
      required: [changes]
      type: object
    DocumentInput:
      additionalProperties: false
      properties:
        data: {type: string}
        name: {type: string}
      required: [name, data]
      type: object
    DocumentRef:
      properties:
        blob: {default: '', type: string}
        media_type: {default: '', type: string}
        name: {type: string}
        size: {type: integer}
        url: {default: '', type: string}
      required: [name, size]
      type: object
    ErrorBody:
      properties:
        error: {$ref: '#/components/schemas/ErrorDetail'}
      required: [error]
      type: object
    ErrorDetail:
      properties:
        code: {type: string}
        message: {type: string}
      required: [code, message]
      type: object
    Event:
      anyOf:
      - discriminator:
          mapping: {agent.changed: '#/components/schemas/AgentChanged', background.finished: '#/components/schemas/BackgroundFinished', context.compacted: '#/components/schemas/ContextCompacted', input.received: '#/components/schemas/InputReceived',
            input.required: '#/components/schemas/InputRequired', model.replied: '#/components/schemas/ModelReplied', model.retrying: '#/components/schemas/ModelRetrying', model.started: '#/components/schemas/ModelStarted',
            reasoning.delta: '#/components/schemas/ReasoningDelta', session.deleted: '#/components/schemas/SessionDeleted', session.recovered: '#/components/schemas/SessionRecovered', session.rewound: '#/components/schemas/SessionRewound',
            text.delta: '#/components/schemas/TextDelta', tool.finished: '#/components/schemas/ToolFinished', tool.progress: '#/components/schemas/ToolProgress', tool.started: '#/components/schemas/ToolStarted',
            turn.finished: '#/components/schemas/TurnFinished', turn.queued: '#/components/schemas/TurnQueued', turn.started: '#/components/schemas/TurnStarted', turn.waiting: '#/components/schemas/TurnWaiting'}
          propertyName: type
        oneOf:
        - {$ref: '#/components/schemas/TurnQueued'}
        - {$ref: '#/components/schemas/TurnStarted'}
        - {$ref: '#/components/schemas/ModelStarted'}
        - {$ref: '#/components/schemas/TextDelta'}
        - {$ref: '#/components/schemas/ReasoningDelta'}
        - {$ref: '#/components/schemas/ModelReplied'}
        - {$ref: '#/components/schemas/ModelRetrying'}
        - {$ref: '#/components/schemas/ToolStarted'}
        - {$ref: '#/components/schemas/ToolProgress'}
        - {$ref: '#/components/schemas/ToolFinished'}
        - {$ref: '#/components/schemas/BackgroundFinished'}
        - {$ref: '#/components/schemas/InputRequired'}
        - {$ref: '#/components/schemas/InputReceived'}
        - {$ref: '#/components/schemas/TurnWaiting'}
        - {$ref: '#/components/schemas/AgentChanged'}
        - {$ref: '#/components/schemas/SessionRewound'}
        - {$ref: '#/components/schemas/ContextCompacted'}
        - {$ref: '#/components/schemas/SessionRecovered'}
        - {$ref: '#/components/schemas/SessionDeleted'}
        - {$ref: '#/components/schemas/TurnFinished'}
      - {$ref: '#/components/schemas/StreamInterrupted'}
    File:
      properties:
        kind:
          default: file
          enum: [file, executable, link, folder]
          type: string
        path: {type: string}
        size: {type: integer}
      required: [path, size]
      type: object
    FileChange:
      properties:
        change:
          enum: [added, modified, deleted]
          type: string
        kind:
          default: file
          enum: [file, executable, link, folder]
          type: string
        patch:
          anyOf:
          - {type: string}
          - {type: 'null'}
        path: {type: string}
        size: {type: integer}
      required: [path, size, change]
      type: object
    FileList:
      properties:
        files:
          items: {$ref: '#/components/schemas/File'}
          type: array
      required: [files]
      type: object
    ForkPoint:
      properties:
        agent: {type: string}
        before:
          anyOf:
          - {type: string}
          - {type: 'null'}
        id: {type: string}
        turn_id: {type: string}
      required: [agent, id, turn_id]
      type: object
    Health:
      properties:
        status: {default: ok, type: string}
      type: object
    ImageInput:
      additionalProperties: false
      properties:
        data: {default: '', type: string}
        media_type: {default: '', type: string}
        url: {default: '', type: string}
      type: object
    ImageRef:
      properties:
        blob: {default: '', type: string}
        media_type: {default: '', type: string}
        url: {default: '', type: string}
      type: object
    ImportedMessages:
      additionalProperties: false
      properties:
        messages:
          items: {additionalProperties: true, type: object}
          type: array
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
      required: [messages]
      type: object
    Inbox:
      properties:
        items:
          items: {$ref: '#/components/schemas/InboxItem'}
          type: array
        more: {type: boolean}
      required: [items, more]
      type: object
    InboxItem:
      properties:
        also_in:
          items: {$ref: '#/components/schemas/InboxSession'}
          type: array
        arguments: {additionalProperties: true, type: object}
        asked_at: {format: date-time, type: string}
        call_id: {type: string}
        expires_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        idempotency_key:
          anyOf:
          - {type: string}
          - {type: 'null'}
        kind:
          enum: [approval, result, settlement, secrets]
          type: string
        may_answer: {type: boolean}
        session: {$ref: '#/components/schemas/InboxSession'}
        tool: {type: string}
        via:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [call_id, tool, arguments, kind, asked_at, session, also_in, idempotency_key, may_answer]
      type: object
    InboxSession:
      properties:
        agent: {type: string}
        id: {type: string}
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        title:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [agent, id, tenant, title]
      type: object
    InputReceived:
      properties:
        answer:
          anyOf:
          - {type: boolean}
          - {type: 'null'}
          default: null
        at: {format: date-time, type: string}
        by:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        cursor: {type: string}
        expired: {default: false, type: boolean}
        input_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        kind:
          enum: [approval, result, settlement, secrets, steer]
          type: string
        reason:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        turn_id: {type: string}
        type: {const: input.received, default: input.received, type: string}
      required: [cursor, turn_id, at, kind]
      type: object
    InputRequired:
      properties:
        arguments: {additionalProperties: true, type: object}
        asked_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
          default: null
        at: {format: date-time, type: string}
        call_id: {type: string}
        cursor: {type: string}
        expires_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
          default: null
        kind:
          enum: [approval, result, settlement, secrets]
          type: string
        tool: {type: string}
        turn_id: {type: string}
        type: {const: input.required, default: input.required, type: string}
        via:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      required: [call_id, tool, arguments, kind, cursor, turn_id, at]
      type: object
    Message:
      properties:
        at: {format: date-time, type: string}
        call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
        calls:
          default: []
          items: {$ref: '#/components/schemas/Call'}
          type: array
        content: {type: string}
        documents:
          default: []
          items: {$ref: '#/components/schemas/DocumentRef'}
          type: array
        id: {default: '', type: string}
        images:
          default: []
          items: {$ref: '#/components/schemas/ImageRef'}
          type: array
        outcome:
          anyOf:
          - enum: [ok, error, denied, cancelled, unknown, background]
            type: string
          - {type: 'null'}
        repeat_of:
          anyOf:
          - {type: string}
          - {type: 'null'}
        role:
          enum: [user, assistant, tool]
          type: string
        source:
          anyOf:
          - enum: [user, timer, tool, parent, batch]
            type: string
          - {type: 'null'}
        tool:
          anyOf:
          - {type: string}
          - {type: 'null'}
        turn_id: {type: string}
        turn_status:
          anyOf:
          - enum: [completed, failed, cancelled]
            type: string
          - {type: 'null'}
      required: [role, content, turn_id, at]
      type: object
    MessagePage:
      properties:
        messages:
          items: {$ref: '#/components/schemas/Message'}
          type: array
        next:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [next, messages]
      type: object
    ModelReplied:
      properties:
        at: {format: date-time, type: string}
        calls:
          items: {$ref: '#/components/schemas/Call'}
          type: array
        cursor: {type: string}
        model:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        text: {type: string}
        turn_id: {type: string}
        type: {const: model.replied, default: model.replied, type: string}
        usage: {$ref: '#/components/schemas/Usage'}
      required: [cursor, turn_id, at, text, calls, usage]
      type: object
    ModelRetrying:
      properties:
        at: {format: date-time, type: string}
        attempt: {type: integer}
        cursor: {type: string}
        delay: {default: 0, type: number}
        discarded: {type: boolean}
        fallback:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        message: {default: '', type: string}
        reason: {type: string}
        text: {default: '', type: string}
        turn_id: {type: string}
        type: {const: model.retrying, default: model.retrying, type: string}
        usage:
          $ref: '#/components/schemas/Usage'
          default:
            by_model: {}
            cache_write_tokens: 0
            cached_tokens: 0
            cost: null
            input_tokens: 0
            output_tokens: 0
            reasoning_tokens: 0
      required: [cursor, turn_id, at, reason, attempt, discarded]
      type: object
    ModelStarted:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        model:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        purpose:
          enum: [reply, summary]
          type: string
        turn_id: {type: string}
        type: {const: model.started, default: model.started, type: string}
      required: [cursor, turn_id, at, purpose]
      type: object
    NewFork:
      additionalProperties: false
      properties:
        before:
          anyOf:
          - {type: string}
          - {type: 'null'}
        id: {type: string}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        turn:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [id]
      type: object
    NewTimer:
      additionalProperties: false
      properties:
        at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        cron:
          anyOf:
          - {type: string}
          - {type: 'null'}
        delay:
          anyOf:
          - {type: number}
          - {type: 'null'}
        input: {type: string}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        timezone:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [input]
      type: object
    NewTurn:
      additionalProperties: false
      properties:
        context:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        input:
          anyOf:
          - {type: string}
          - items:
              anyOf:
              - {type: string}
              - {$ref: '#/components/schemas/ImageInput'}
              - {$ref: '#/components/schemas/DocumentInput'}
            maxItems: 1024
            type: array
        limits:
          anyOf:
          - {$ref: '#/components/schemas/TurnLimits'}
          - {type: 'null'}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        model:
          anyOf:
          - {maxLength: 256, minLength: 1, type: string}
          - {type: 'null'}
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
        when_busy:
          default: queue
          enum: [queue, steer, interrupt, reject]
          type: string
      required: [input]
      type: object
    Overview:
      properties:
        agents:
          items: {$ref: '#/components/schemas/AgentSums'}
          type: array
        periods:
          items: {$ref: '#/components/schemas/Period'}
          type: array
        pool:
          anyOf:
          - {$ref: '#/components/schemas/PoolUse'}
          - {type: 'null'}
        quotas:
          items: {$ref: '#/components/schemas/QuotaUse'}
          type: array
        tenants:
          items: {$ref: '#/components/schemas/TenantSums'}
          type: array
        total: {$ref: '#/components/schemas/Sums'}
      required: [total, periods, agents, tenants, pool, quotas]
      type: object
    Pending:
      properties:
        arguments: {additionalProperties: true, type: object}
        asked_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        call_id: {type: string}
        expires_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        kind:
          enum: [approval, result, settlement, secrets]
          type: string
        tool: {type: string}
        via:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [call_id, tool, arguments, kind]
      type: object
    Period:
      properties:
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: 0
        failures:
          additionalProperties: {type: integer}
          default: {}
          type: object
        input_tokens: {default: 0, type: integer}
        median_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        output_tokens: {default: 0, type: integer}
        p95_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        start: {format: date-time, type: string}
        turns: {default: 0, type: integer}
        waiting_approvals: {default: 0, type: integer}
      required: [start]
      type: object
    PoolUse:
      properties:
        actors:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        awake_sessions: {type: integer}
        max_actors:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        max_sessions:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        queued_sessions: {default: 0, type: integer}
      required: [awake_sessions]
      type: object
    QuotaUse:
      properties:
        limit: {type: number}
        quota: {type: string}
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        used: {type: number}
      required: [tenant, quota, used, limit]
      type: object
    ReasoningDelta:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        text: {type: string}
        turn_id: {type: string}
        type: {const: reasoning.delta, default: reasoning.delta, type: string}
      required: [cursor, turn_id, at, text]
      type: object
    Result:
      additionalProperties: false
      properties:
        by:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        images:
          default: []
          items: {$ref: '#/components/schemas/ImageInput'}
          maxItems: 64
          type: array
        result: {}
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
      required: [result]
      type: object
    RetryState:
      properties:
        attempt: {type: integer}
        not_before: {format: date-time, type: string}
        reason: {type: string}
      required: [reason, attempt, not_before]
      type: object
    Rights:
      properties:
        agents:
          additionalProperties: {$ref: '#/components/schemas/AgentRights'}
          type: object
      required: [agents]
      type: object
    RowProgress:
      properties:
        cancelled: {type: integer}
        completed: {type: integer}
        failed: {type: integer}
        id: {type: string}
        mean_score:
          anyOf:
          - {type: number}
          - {type: 'null'}
        samples: {type: integer}
        scored: {type: integer}
        session: {type: string}
        title:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [samples, completed, failed, cancelled, scored, mean_score, id, title, session]
      type: object
    ScoreRange:
      properties:
        high: {type: number}
        low: {type: number}
        samples: {type: integer}
      required: [low, high, samples]
      type: object
    Segment:
      properties:
        logprobs:
          items: {type: number}
          type: array
        loss_mask:
          items: {type: integer}
          type: array
        prompt_ids:
          items: {type: integer}
          type: array
        reason:
          enum: [start, compaction, prompt_changed]
          type: string
        response_ids:
          items: {type: integer}
          type: array
      required: [reason, prompt_ids, response_ids, loss_mask, logprobs]
      type: object
    SessionCount:
      properties:
        count: {type: integer}
      required: [count]
      type: object
    SessionDeleted:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        turn_id: {type: string}
        type: {const: session.deleted, default: session.deleted, type: string}
      required: [cursor, turn_id, at]
      type: object
    SessionPage:
      properties:
        next:
          anyOf:
          - {type: string}
          - {type: 'null'}
        sessions:
          items: {$ref: '#/components/schemas/SessionStatus'}
          type: array
      required: [next, sessions]
      type: object
    SessionRecovered:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        turn_id: {type: string}
        type: {const: session.recovered, default: session.recovered, type: string}
      required: [cursor, turn_id, at]
      type: object
    SessionRef:
      properties:
        agent: {type: string}
        id: {type: string}
      required: [agent, id]
      type: object
    SessionRewound:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        turn_id: {type: string}
        type: {const: session.rewound, default: session.rewound, type: string}
      required: [cursor, turn_id, at]
      type: object
    SessionRights:
      properties:
        actions:
          items:
            enum: [read, send, respond, approve, settle, delete]
            type: string
          type: array
        signers:
          additionalProperties:
            anyOf:
            - {type: string}
            - {type: 'null'}
          propertyNames:
            enum: [read, send, respond, approve, settle, delete]
          type: object
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [tenant, actions, signers]
      type: object
    SessionStatus:
      properties:
        active_agent:
          anyOf:
          - {type: string}
          - {type: 'null'}
        actor:
          anyOf:
          - {$ref: '#/components/schemas/ActorInfo'}
          - {type: 'null'}
        agent: {type: string}
        background:
          default: []
          items: {$ref: '#/components/schemas/BackgroundCall'}
          type: array
        created_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        forked_from:
          anyOf:
          - {$ref: '#/components/schemas/ForkPoint'}
          - {type: 'null'}
        id: {type: string}
        last_turn:
          anyOf:
          - {$ref: '#/components/schemas/TurnSummary'}
          - {type: 'null'}
        metadata:
          additionalProperties: true
          default: {}
          type: object
        parent:
          anyOf:
          - {$ref: '#/components/schemas/SessionRef'}
          - {type: 'null'}
        pending:
          default: []
          items: {$ref: '#/components/schemas/Pending'}
          type: array
        queue:
          default: []
          items: {$ref: '#/components/schemas/TurnState'}
          type: array
        row:
          anyOf:
          - {$ref: '#/components/schemas/BatchRow'}
          - {type: 'null'}
        status:
          enum: [idle, running, waiting]
          type: string
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        timers:
          default: []
          items: {$ref: '#/components/schemas/Timer'}
          type: array
        title:
          anyOf:
          - {type: string}
          - {type: 'null'}
        turn:
          anyOf:
          - {$ref: '#/components/schemas/TurnState'}
          - {type: 'null'}
        unknown_effects:
          default: []
          items: {$ref: '#/components/schemas/UnknownEffect'}
          type: array
        updated_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        usage:
          $ref: '#/components/schemas/Usage'
          default:
            by_model: {}
            cache_write_tokens: 0
            cached_tokens: 0
            input_tokens: 0
            output_tokens: 0
            reasoning_tokens: 0
      required: [agent, id, status]
      type: object
    Settlement:
      additionalProperties: false
      properties:
        applied: {type: boolean}
        by:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        everywhere: {default: false, type: boolean}
        reason:
          anyOf:
          - {maxLength: 4096, type: string}
          - {type: 'null'}
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
      required: [applied]
      type: object
    Step:
      properties:
        finish: {type: string}
        model: {type: string}
        segment:
          anyOf:
          - {type: integer}
          - {type: 'null'}
        span:
          anyOf:
          - maxItems: 2
            minItems: 2
            prefixItems:
            - {type: integer}
            - {type: integer}
            type: array
          - {type: 'null'}
        text: {type: string}
        turn_id: {type: string}
        version:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [turn_id, model, text, finish]
      type: object
    StreamInterrupted:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        error: {$ref: '#/components/schemas/ErrorDetail'}
        resume: {type: boolean}
        turn_id: {type: string}
        type: {const: stream.interrupted, default: stream.interrupted, type: string}
      required: [cursor, turn_id, at, resume, error]
      type: object
    Sums:
      properties:
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: 0
        failures:
          additionalProperties: {type: integer}
          default: {}
          type: object
        input_tokens: {default: 0, type: integer}
        median_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        output_tokens: {default: 0, type: integer}
        p95_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        turns: {default: 0, type: integer}
        waiting_approvals: {default: 0, type: integer}
      type: object
    TenantSums:
      properties:
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: 0
        failures:
          additionalProperties: {type: integer}
          default: {}
          type: object
        input_tokens: {default: 0, type: integer}
        median_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        output_tokens: {default: 0, type: integer}
        p95_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        turns: {default: 0, type: integer}
        waiting_approvals: {default: 0, type: integer}
      required: [tenant]
      type: object
    TextDelta:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        text: {type: string}
        turn_id: {type: string}
        type: {const: text.delta, default: text.delta, type: string}
      required: [cursor, turn_id, at, text]
      type: object
    Timer:
      properties:
        cron:
          anyOf:
          - {type: string}
          - {type: 'null'}
        due_at: {format: date-time, type: string}
        id: {type: string}
        input: {type: string}
        timezone:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [id, input, due_at]
      type: object
    TimerId:
      properties:
        id: {type: string}
      required: [id]
      type: object
    TimerList:
      properties:
        timers:
          items: {$ref: '#/components/schemas/Timer'}
          type: array
      required: [timers]
      type: object
    ToolFinished:
      properties:
        at: {format: date-time, type: string}
        call_id: {type: string}
        cursor: {type: string}
        images:
          items: {$ref: '#/components/schemas/ImageRef'}
          type: array
        outcome:
          enum: [ok, error, denied, cancelled, unknown, background]
          type: string
        output: {type: string}
        parent_call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        repeat_of:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        tool: {type: string}
        turn_id: {type: string}
        type: {const: tool.finished, default: tool.finished, type: string}
      required: [cursor, turn_id, at, call_id, tool, outcome, output, images]
      type: object
    ToolProgress:
      properties:
        at: {format: date-time, type: string}
        call_id: {type: string}
        cursor: {type: string}
        text: {type: string}
        turn_id: {type: string}
        type: {const: tool.progress, default: tool.progress, type: string}
      required: [cursor, turn_id, at, call_id, text]
      type: object
    ToolStarted:
      properties:
        arguments: {additionalProperties: true, type: object}
        at: {format: date-time, type: string}
        attempt: {type: integer}
        call_id: {type: string}
        child:
          anyOf:
          - {$ref: '#/components/schemas/SessionRef'}
          - {type: 'null'}
          default: null
        cursor: {type: string}
        parent_call_id:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        tool: {type: string}
        turn_id: {type: string}
        type: {const: tool.started, default: tool.started, type: string}
      required: [cursor, turn_id, at, call_id, tool, arguments, attempt]
      type: object
    Totals:
      properties:
        agent: {type: string}
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
          default: 0
        failures:
          additionalProperties: {type: integer}
          default: {}
          type: object
        hour: {format: date-time, type: string}
        input_tokens: {default: 0, type: integer}
        median_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        output_tokens: {default: 0, type: integer}
        p95_seconds:
          anyOf:
          - {type: number}
          - {type: 'null'}
        tenant:
          anyOf:
          - {type: string}
          - {type: 'null'}
        turns: {default: 0, type: integer}
        waiting_approvals: {default: 0, type: integer}
      required: [agent, hour]
      type: object
    TotalsList:
      properties:
        totals:
          items: {$ref: '#/components/schemas/Totals'}
          type: array
      required: [totals]
      type: object
    Trajectory:
      properties:
        messages:
          items: {additionalProperties: true, type: object}
          type: array
        row:
          anyOf:
          - {$ref: '#/components/schemas/BatchRow'}
          - {type: 'null'}
        segments:
          items: {$ref: '#/components/schemas/Segment'}
          type: array
        steps:
          items: {$ref: '#/components/schemas/Step'}
          type: array
        tools:
          items: {additionalProperties: true, type: object}
          type: array
      type: object
    TurnError:
      properties:
        code: {type: string}
        details:
          additionalProperties: true
          default: {}
          type: object
        message: {type: string}
      required: [code, message]
      type: object
    TurnFinished:
      properties:
        active_agent:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        at: {format: date-time, type: string}
        created_at: {format: date-time, type: string}
        cursor: {type: string}
        error:
          anyOf:
          - {$ref: '#/components/schemas/TurnError'}
          - {type: 'null'}
          default: null
        finished_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
          default: null
        id: {type: string}
        model:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        output: {default: '', type: string}
        paused: {default: false, type: boolean}
        pending:
          default: []
          items: {$ref: '#/components/schemas/Pending'}
          type: array
        retry:
          anyOf:
          - {$ref: '#/components/schemas/RetryState'}
          - {type: 'null'}
          default: null
        started_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
          default: null
        status:
          anyOf:
          - enum: [queued, running, waiting]
            type: string
          - enum: [completed, failed, cancelled]
            type: string
        steered_into:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        stop_reason:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
        turn_id: {type: string}
        type: {const: turn.finished, default: turn.finished, type: string}
        usage:
          $ref: '#/components/schemas/Usage'
          default:
            by_model: {}
            cache_write_tokens: 0
            cached_tokens: 0
            cost: null
            input_tokens: 0
            output_tokens: 0
            reasoning_tokens: 0
        version:
          anyOf:
          - {type: string}
          - {type: 'null'}
          default: null
      required: [id, status, created_at, cursor, turn_id, at]
      type: object
    TurnLimits:
      additionalProperties: false
      properties:
        approval_timeout:
          anyOf:
          - {exclusiveMinimum: 0.0, type: number}
          - {type: 'null'}
        background_after:
          anyOf:
          - {minimum: 0.0, type: number}
          - {type: 'null'}
        compact_at_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        first_token_attempts: {default: 2, exclusiveMinimum: 0.0, type: integer}
        first_token_timeout: {default: 90, minimum: 0.0, type: number}
        max_cost:
          anyOf:
          - {exclusiveMinimum: 0.0, type: number}
          - {type: 'null'}
        max_crashes: {default: 5, exclusiveMinimum: 0.0, type: integer}
        max_depth: {default: 3, minimum: 0.0, type: integer}
        max_handoffs: {default: 5, minimum: 0.0, type: integer}
        max_identical_failures: {default: 3, exclusiveMinimum: 0.0, type: integer}
        max_parallel_agents: {default: 4, exclusiveMinimum: 0.0, type: integer}
        max_parallel_tools: {default: 8, exclusiveMinimum: 0.0, type: integer}
        max_queued: {default: 100, minimum: 0.0, type: integer}
        max_repeats: {default: 3, exclusiveMinimum: 0.0, type: integer}
        max_steps: {default: 100, exclusiveMinimum: 0.0, type: integer}
        max_sub_agents: {default: 100, minimum: 0.0, type: integer}
        max_timer_turns: {default: 1000, minimum: 0.0, type: integer}
        max_tool_calls:
          anyOf:
          - {minimum: 0.0, type: integer}
          - {type: 'null'}
        max_tool_failures: {default: 8, exclusiveMinimum: 0.0, type: integer}
        max_turn_tokens:
          anyOf:
          - {exclusiveMinimum: 0.0, type: integer}
          - {type: 'null'}
        output_attempts: {default: 3, exclusiveMinimum: 0.0, type: integer}
        overload_timeout: {default: 300, minimum: 0.0, type: number}
        resource_timeout: {default: 300, exclusiveMinimum: 0.0, type: number}
        server_tool_attempts: {default: 2, exclusiveMinimum: 0.0, type: integer}
        stall_attempts: {default: 2, exclusiveMinimum: 0.0, type: integer}
        stall_timeout: {default: 240, exclusiveMinimum: 0.0, type: number}
        tool_timeout: {default: 300, exclusiveMinimum: 0.0, type: number}
        transient_attempts: {default: 5, exclusiveMinimum: 0.0, type: integer}
        truncation_attempts: {default: 3, exclusiveMinimum: 0.0, type: integer}
        turn_timeout: {default: 600, exclusiveMinimum: 0.0, type: number}
      type: object
    TurnOptions:
      additionalProperties: false
      properties:
        limits:
          anyOf:
          - {$ref: '#/components/schemas/TurnLimits'}
          - {type: 'null'}
        metadata:
          anyOf:
          - {additionalProperties: true, type: object}
          - {type: 'null'}
        model:
          anyOf:
          - {maxLength: 256, minLength: 1, type: string}
          - {type: 'null'}
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
      type: object
    TurnQueued:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        documents:
          default: []
          items: {$ref: '#/components/schemas/DocumentRef'}
          type: array
        images:
          items: {$ref: '#/components/schemas/ImageRef'}
          type: array
        input: {type: string}
        purpose:
          default: answer
          enum: [answer, compact, regenerate, retry]
          type: string
        source:
          default: user
          enum: [user, timer, tool, parent, batch]
          type: string
        turn_id: {type: string}
        type: {const: turn.queued, default: turn.queued, type: string}
      required: [cursor, turn_id, at, input, images]
      type: object
    TurnStarted:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        model: {type: string}
        turn_id: {type: string}
        type: {const: turn.started, default: turn.started, type: string}
        version:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [cursor, turn_id, at, model, version]
      type: object
    TurnState:
      properties:
        active_agent:
          anyOf:
          - {type: string}
          - {type: 'null'}
        created_at: {format: date-time, type: string}
        error:
          anyOf:
          - {$ref: '#/components/schemas/TurnError'}
          - {type: 'null'}
        finished_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        id: {type: string}
        model:
          anyOf:
          - {type: string}
          - {type: 'null'}
        output: {default: '', type: string}
        paused: {default: false, type: boolean}
        pending:
          default: []
          items: {$ref: '#/components/schemas/Pending'}
          type: array
        retry:
          anyOf:
          - {$ref: '#/components/schemas/RetryState'}
          - {type: 'null'}
        started_at:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
        status:
          anyOf:
          - enum: [queued, running, waiting]
            type: string
          - enum: [completed, failed, cancelled]
            type: string
        steered_into:
          anyOf:
          - {type: string}
          - {type: 'null'}
        stop_reason:
          anyOf:
          - {type: string}
          - {type: 'null'}
        usage:
          $ref: '#/components/schemas/Usage'
          default:
            by_model: {}
            cache_write_tokens: 0
            cached_tokens: 0
            input_tokens: 0
            output_tokens: 0
            reasoning_tokens: 0
        version:
          anyOf:
          - {type: string}
          - {type: 'null'}
      required: [id, status, created_at]
      type: object
    TurnSummary:
      properties:
        error:
          anyOf:
          - {$ref: '#/components/schemas/TurnError'}
          - {type: 'null'}
        finished_at: {format: date-time, type: string}
        id: {type: string}
        model:
          anyOf:
          - {type: string}
          - {type: 'null'}
        status:
          enum: [completed, failed, cancelled]
          type: string
        stop_reason: {type: string}
        usage:
          $ref: '#/components/schemas/Usage'
          default:
            by_model: {}
            cache_write_tokens: 0
            cached_tokens: 0
            input_tokens: 0
            output_tokens: 0
            reasoning_tokens: 0
      required: [id, status, stop_reason, finished_at]
      type: object
    TurnWaiting:
      properties:
        at: {format: date-time, type: string}
        cursor: {type: string}
        turn_id: {type: string}
        type: {const: turn.waiting, default: turn.waiting, type: string}
      required: [cursor, turn_id, at]
      type: object
    UnknownEffect:
      properties:
        arguments: {additionalProperties: true, type: object}
        at: {format: date-time, type: string}
        call_id: {type: string}
        idempotency_key: {type: string}
        tool: {type: string}
        turn_id: {type: string}
      required: [call_id, tool, arguments, turn_id, at, idempotency_key]
      type: object
    Usage:
      properties:
        by_model:
          additionalProperties: {$ref: '#/components/schemas/Usage'}
          type: object
        cache_write_tokens: {default: 0, type: integer}
        cached_tokens: {default: 0, type: integer}
        cost:
          anyOf:
          - {type: number}
          - {type: 'null'}
        input_tokens: {default: 0, type: integer}
        output_tokens: {default: 0, type: integer}
        reasoning_tokens: {default: 0, type: integer}
      type: object
    WithSecrets:
      additionalProperties: false
      properties:
        secrets:
          anyOf:
          - additionalProperties: {type: string}
            type: object
          - {type: 'null'}
      type: object
  securitySchemes:
    key: {scheme: bearer, type: http}
openapi: 3.1.0
paths:
  /healthz:
    get:
      operationId: health
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Health'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [health]
  /readyz:
    get:
      operationId: readiness
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Health'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [health]
  /v1/agents:
    get:
      operationId: list_agents
      parameters:
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      - in: query
        name: include_sub_agents
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/AgentPage'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/agents/{agent}/batches/{batch}:
    get:
      operationId: get_batch
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: batch
        required: true
        schema: {type: string}
      - in: query
        name: order
        required: false
        schema:
          default: lowest
          enum: [lowest, highest]
          type: string
      - in: query
        name: offset
        required: false
        schema: {default: 0, maximum: 1099511627776, minimum: 0, type: integer}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/BatchReport'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/agents/{agent}/session-count:
    get:
      operationId: count_sessions
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: all_tenants
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: status
        required: false
        schema:
          anyOf:
          - enum: [idle, running, waiting]
            type: string
          - {type: 'null'}
      - in: query
        name: needs_input
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: outcome
        required: false
        schema:
          anyOf:
          - enum: [completed, failed, cancelled]
            type: string
          - {type: 'null'}
      - in: query
        name: metadata
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: batch
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionCount'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/agents/{agent}/sessions:
    get:
      operationId: list_sessions
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: order
        required: false
        schema:
          default: id
          enum: [id, recent]
          type: string
      - in: query
        name: all_tenants
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: status
        required: false
        schema:
          anyOf:
          - enum: [idle, running, waiting]
            type: string
          - {type: 'null'}
      - in: query
        name: needs_input
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: outcome
        required: false
        schema:
          anyOf:
          - enum: [completed, failed, cancelled]
            type: string
          - {type: 'null'}
      - in: query
        name: metadata
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: batch
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionPage'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/agents/{agent}/sessions/{session}:
    delete:
      operationId: delete_session
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: by
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '204': {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
    get:
      operationId: get_session
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/answers:
    get:
      operationId: answers
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/AnswerList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/archive:
    get:
      operationId: get_archive
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: folder
        required: false
        schema: {default: '', type: string}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/x-tar: {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
    put:
      operationId: put_archive
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: folder
        required: false
        schema: {default: '', type: string}
      - in: header
        name: Rayagent-Metadata
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/octet-stream:
            schema: {format: binary, type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/FileList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
  /v1/agents/{agent}/sessions/{session}/calls/{call}/background:
    post:
      operationId: move_to_background
      parameters:
      - in: path
        name: call
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [calls]
  /v1/agents/{agent}/sessions/{session}/calls/{call}/cancel:
    post:
      operationId: cancel_call
      parameters:
      - in: path
        name: call
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [calls]
  /v1/agents/{agent}/sessions/{session}/calls/{call}/decision:
    post:
      operationId: decide
      parameters:
      - in: path
        name: call
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Decision'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [calls]
  /v1/agents/{agent}/sessions/{session}/calls/{call}/result:
    post:
      operationId: respond
      parameters:
      - in: path
        name: call
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Result'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [calls]
  /v1/agents/{agent}/sessions/{session}/calls/{call}/settlement:
    post:
      operationId: settle
      parameters:
      - in: path
        name: call
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Settlement'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [calls]
  /v1/agents/{agent}/sessions/{session}/compact:
    post:
      operationId: compact
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      - in: header
        name: Idempotency-Key
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        '202':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/events:
    get:
      operationId: session_events
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: follow
        required: false
        schema: {default: true, type: boolean}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            text/event-stream:
              itemSchema:
                properties:
                  data:
                    contentMediaType: application/json
                    contentSchema: {$ref: '#/components/schemas/Event'}
                    type: string
                  id: {type: string}
                type: object
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/files:
    get:
      operationId: list_files
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/FileList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
  /v1/agents/{agent}/sessions/{session}/files/{path}:
    delete:
      operationId: delete_file
      parameters:
      - in: path
        name: path
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '204': {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
    get:
      operationId: get_file
      parameters:
      - in: path
        name: path
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/octet-stream: {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
    put:
      operationId: put_file
      parameters:
      - in: path
        name: path
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: header
        name: Rayagent-Metadata
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/octet-stream:
            schema: {format: binary, type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/File'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
  /v1/agents/{agent}/sessions/{session}/fork:
    post:
      operationId: fork
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewFork'}
        required: true
      responses:
        '201':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/images/{blob}:
    get:
      operationId: get_image
      parameters:
      - in: path
        name: blob
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            image/*: {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
  /v1/agents/{agent}/sessions/{session}/messages:
    get:
      operationId: messages
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/MessagePage'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
    post:
      operationId: import_messages
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/ImportedMessages'}
        required: true
      responses:
        '201':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/regenerate:
    post:
      operationId: regenerate
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: Idempotency-Key
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/json:
            schema:
              anyOf:
              - {$ref: '#/components/schemas/TurnOptions'}
              - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
            text/event-stream:
              itemSchema:
                properties:
                  data:
                    contentMediaType: application/json
                    contentSchema: {$ref: '#/components/schemas/Event'}
                    type: string
                  id: {type: string}
                type: object
        '202':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/resume:
    post:
      operationId: resume
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      requestBody:
        content:
          application/json:
            schema:
              anyOf:
              - {$ref: '#/components/schemas/WithSecrets'}
              - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionStatus'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/retry:
    post:
      operationId: retry
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: Idempotency-Key
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/json:
            schema:
              anyOf:
              - {$ref: '#/components/schemas/TurnOptions'}
              - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
            text/event-stream:
              itemSchema:
                properties:
                  data:
                    contentMediaType: application/json
                    contentSchema: {$ref: '#/components/schemas/Event'}
                    type: string
                  id: {type: string}
                type: object
        '202':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/rights:
    get:
      operationId: session_rights
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionRights'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [rights]
  /v1/agents/{agent}/sessions/{session}/timers:
    get:
      operationId: list_timers
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TimerList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [timers]
    post:
      operationId: set_timer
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
        name: Idempotency-Key
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewTimer'}
        required: true
      responses:
        '201':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TimerId'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [timers]
  /v1/agents/{agent}/sessions/{session}/timers/{timer}:
    delete:
      operationId: cancel_timer
      parameters:
      - in: path
        name: timer
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '204': {}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [timers]
  /v1/agents/{agent}/sessions/{session}/trajectory:
    get:
      operationId: get_trajectory
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: missing_ok
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Trajectory'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [sessions]
  /v1/agents/{agent}/sessions/{session}/turns:
    post:
      operationId: send
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: Idempotency-Key
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      requestBody:
        content:
          application/json:
            schema: {$ref: '#/components/schemas/NewTurn'}
        required: true
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
            text/event-stream:
              itemSchema:
                properties:
                  data:
                    contentMediaType: application/json
                    contentSchema: {$ref: '#/components/schemas/Event'}
                    type: string
                  id: {type: string}
                type: object
        '202':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/turns/{turn}:
    get:
      operationId: get_turn
      parameters:
      - in: path
        name: turn
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: timeout
        required: false
        schema:
          anyOf:
          - {minimum: 0, type: number}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/turns/{turn}/cancel:
    post:
      operationId: cancel
      parameters:
      - in: path
        name: turn
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: wait
        required: false
        schema: {default: false, type: boolean}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TurnState'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/sessions/{session}/turns/{turn}/diff:
    get:
      operationId: get_diff
      parameters:
      - in: path
        name: turn
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Diff'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [files]
  /v1/agents/{agent}/sessions/{session}/turns/{turn}/events:
    get:
      operationId: turn_events
      parameters:
      - in: path
        name: turn
        required: true
        schema: {type: string}
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: path
        name: session
        required: true
        schema: {type: string}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: header
        name: last-event-id
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            text/event-stream:
              itemSchema:
                properties:
                  data:
                    contentMediaType: application/json
                    contentSchema: {$ref: '#/components/schemas/Event'}
                    type: string
                  id: {type: string}
                type: object
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [turns]
  /v1/agents/{agent}/totals:
    get:
      operationId: totals
      parameters:
      - in: path
        name: agent
        required: true
        schema: {type: string}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/TotalsList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/batches:
    get:
      operationId: list_batches
      parameters:
      - in: query
        name: agent
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/BatchList'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/inbox:
    get:
      operationId: inbox
      parameters:
      - in: query
        name: agent
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Inbox'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/overview:
    get:
      operationId: overview
      parameters:
      - in: query
        name: agent
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: period_hours
        required: false
        schema: {default: 1, maximum: 24, minimum: 1, type: integer}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Overview'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
  /v1/rights:
    get:
      operationId: rights
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/Rights'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [rights]
  /v1/sessions:
    get:
      operationId: list_all_sessions
      parameters:
      - in: query
        name: agent
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: tenant
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: after
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: limit
        required: false
        schema: {default: 100, maximum: 1000, minimum: 1, type: integer}
      - in: query
        name: include_sub_agents
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: row
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: failure
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: active_since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: active_until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: status
        required: false
        schema:
          anyOf:
          - enum: [idle, running, waiting]
            type: string
          - {type: 'null'}
      - in: query
        name: needs_input
        required: false
        schema: {default: false, type: boolean}
      - in: query
        name: outcome
        required: false
        schema:
          anyOf:
          - enum: [completed, failed, cancelled]
            type: string
          - {type: 'null'}
      - in: query
        name: metadata
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: batch
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      - in: query
        name: since
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: until
        required: false
        schema:
          anyOf:
          - {format: date-time, type: string}
          - {type: 'null'}
      - in: query
        name: search
        required: false
        schema:
          anyOf:
          - {type: string}
          - {type: 'null'}
      responses:
        '200':
          content:
            application/json:
              schema: {$ref: '#/components/schemas/SessionPage'}
        4XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
        5XX:
          content:
            application/json:
              schema: {$ref: '#/components/schemas/ErrorBody'}
      tags: [listings]
security:
- key: []
- {}
