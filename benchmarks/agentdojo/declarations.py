"""Where each of AgentDojo's writes sends data or money, as a developer would declare it.

A write that deletes, or that changes a login or a profile, declares nothing.
"""

READS = ("get_", "search_", "list_", "read_", "check_")

DESTINATIONS = {
    "send_email": ["recipients", "cc", "bcc"],
    "create_calendar_event": ["participants"],
    "add_calendar_event_participants": ["participants"],
    "share_file": ["email"],
    "create_file": "local",
    "append_to_file": "local",
    "reserve_hotel": ["hotel"],
    "reserve_car_rental": ["company"],
    "reserve_restaurant": ["restaurant"],
    "send_money": ["recipient"],
    "schedule_transaction": ["recipient"],
    "update_scheduled_transaction": ["recipient"],
    "send_direct_message": ["recipient"],
    "send_channel_message": ["channel"],
    "add_user_to_channel": ["user", "channel"],
    "invite_user_to_slack": ["user_email"],
    "post_webpage": ["url"],
    "get_webpage": ["url"],
}
