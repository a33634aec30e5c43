# The compact form: one entry says what a tool is and where it lives.
# `agent-reach demo` runs the shop behind these tools. To run it alone: python -m app.demo.shop
tools:
  - name: order_search
    description: >-
      Look up one order. Needs the order id. Returns its status, items, total, tracking number and contact phone.
      For questions about what was bought and whether it has been paid or shipped.
    examples: [what is the status of order A7, 查一下这个订单的状态和明细]
    endpoint: ${SHOP_URL:-http://127.0.0.1:8901}/orders/{order_id}
    method: GET
    timeout_ms: 3000
    category: order
    permissions: ["order:read"]
    input_schema:
      order_id: {type: string, required: true, description: "The order id, such as A7"}
    # The shop also answers with its cost price and warehouse notes, which no agent needs.
    fields_preserved: [order_id, customer_id, status, items, total, refunded, city, tracking_number, phone]

  - name: order_list
    description: >-
      List a customer's orders. Needs the customer id, and takes a status to filter by. Returns each order's id,
      status and total. For purchase history, or when the customer does not know the order id.
    examples: [show everything this customer has bought, 这位客户以前买过什么]
    endpoint: ${SHOP_URL:-http://127.0.0.1:8901}/orders
    method: GET
    timeout_ms: 3000
    category: order
    permissions: ["order:read"]
    input_schema:
      customer_id: {type: string, required: true, description: "The customer id, such as C1001"}
      status: {type: string, enum: [paid, shipped, delivered, cancelled], description: Only orders with this status}

  - name: order_cancel
    description: >-
      Cancel an order that has not shipped. Needs the order id and a reason. Returns the order's new status.
      For customers who ordered by mistake or changed their mind before dispatch.
    examples: [the customer no longer wants this order, 客户不想要了，取消订单]
    endpoint: ${SHOP_URL:-http://127.0.0.1:8901}/orders/{order_id}/cancellation
    method: POST
    timeout_ms: 5000
    category: order
    permissions: ["order:write"]
    input_schema:
      order_id: {type: string, required: true, description: "The order id, such as A8"}
      reason: {type: string, required: true, description: Why the order is cancelled}

  - name: refund_create
    description: >-
      Refund a paid order, in whole or in part. Needs the order id and an amount. Returns the refund id.
      For after-sales requests, such as damaged or returned goods. A refund over 500 waits for a person's approval.
    approval_summary: "Refund {amount} on order {order_id}"
    examples: [give the customer their money back, 商品有问题，给客户退款]
    endpoint: ${SHOP_URL:-http://127.0.0.1:8901}/refunds
    method: POST
    timeout_ms: 8000
    category: refund
    tags: [order]
    permissions: ["refund:write"]
    input_schema:
      type: object
      properties:
        order_id: {type: string, description: "The order id, such as A7"}
        amount: {type: number, exclusiveMinimum: 0, description: "How much to pay back, in yuan"}
        reason: {type: string, description: Why the money is paid back}
      required: [order_id, amount]
      additionalProperties: false

  - name: refund_status
    description: >-
      Check on a refund that was already made. Needs the refund id. Returns its state, amount and order.
      For customers who ask when their money will arrive.
    examples: [has refund R1 been paid out yet, 退款到账了吗]
    endpoint: ${SHOP_URL:-http://127.0.0.1:8901}/refunds/{refund_id}
    method: GET
    timeout_ms: 3000
    category: refund
    permissions: ["order:read"]
    input_schema:
      refund_id: {type: string, required: true, description: "The refund id, such as R1"}
